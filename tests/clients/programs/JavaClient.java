import java.net.URI;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import software.amazon.awssdk.core.SdkBytes;
import software.amazon.awssdk.services.kinesis.KinesisAsyncClient;
import software.amazon.awssdk.services.kinesis.KinesisClient;
import software.amazon.awssdk.services.kinesis.model.*;
import software.amazon.awssdk.services.kinesis.model.Record;

/** The AWS SDK for Java with its defaults: CBOR, and HTTP/2 in the async client. It prints lines of JSON. */
public class JavaClient {
    static final URI ENDPOINT = URI.create(System.getenv("AWS_ENDPOINT_URL"));
    static final String SHARD = "shardId-000000000000";

    /** Takes "tour STREAM" or "relay STREAM COUNT". */
    public static void main(String[] arguments) throws Exception {
        try (var async = KinesisAsyncClient.builder().endpointOverride(ENDPOINT).build();
                var blocking = KinesisClient.builder().endpointOverride(ENDPOINT).build()) {
            if (arguments[0].equals("tour")) {
                tour(async, blocking, arguments[1]);
            } else {
                relay(async, arguments[1], Integer.parseInt(arguments[2]));
            }
        }
    }

    static void tour(KinesisAsyncClient async, KinesisClient blocking, String stream) throws Exception {
        var created = async.createStream(b -> b.streamName(stream).shardCount(1)).join();
        report("contentType", quoted(created.sdkHttpResponse().firstMatchingHeader("Content-Type").orElseThrow()));
        async.waiter().waitUntilStreamExists(b -> b.streamName(stream)).join();
        report("shardLimit", async.describeLimits().join().shardLimit());

        blocking.putRecord(b -> b.streamName(stream).partitionKey("é".repeat(256)).data(text("A")));
        Thread.sleep(20);
        var between = Instant.now();
        Thread.sleep(20);
        var large = SdkBytes.fromByteArray(new byte[700_000]);
        async.putRecords(b -> b.streamName(stream).records(entry("k", text("B")), entry("k", large))).join();
        var position = async.getShardIterator(b -> b.streamName(stream).shardId(SHARD)
                .shardIteratorType(ShardIteratorType.AT_TIMESTAMP).timestamp(between)).join().shardIterator();
        report("polled", described(async.getRecords(b -> b.shardIterator(position)).join().records()));
        report("polledBlocking", described(blocking.getRecords(b -> b.shardIterator(position)).records()));
        report("missing", failure(async.describeStreamSummary(b -> b.streamName("no-such-stream"))));

        var consumer = register(async, stream);
        var pushed = new ArrayList<Record>();
        var last = new AtomicReference<SubscribeToShardEvent>();
        var started = new CompletableFuture<Void>();
        var oldest = StartingPosition.builder().type(ShardIteratorType.TRIM_HORIZON).build();
        var subscription = subscribe(async, consumer, SHARD, oldest, event -> {
            pushed.addAll(event.records());
            last.set(event);
            started.complete(null);
        });
        CompletableFuture.anyOf(started, subscription).join();
        // Idle for longer than the SDK's read timeout of 10 seconds.
        Thread.sleep(11_000);
        async.splitShard(b -> b.streamName(stream).shardToSplit(SHARD).newStartingHashKey("1000")).join();
        subscription.join();
        report("pushed", described(pushed));
        report("children", last.get().childShards().stream().map(child -> quoted(child.shardId())).toList());
        report("lastContinuation", last.get().continuationSequenceNumber());

        var deregistered = subscribe(async, consumer, "shardId-000000000001", oldest,
                event -> async.deregisterStreamConsumer(b -> b.consumerARN(consumer)));
        report("deregistered", failure(deregistered));
    }

    /** Writes the numbers below count, and prints what a subscriber gets, which resumes as the KCL does. */
    static void relay(KinesisAsyncClient async, String stream, int count) throws Exception {
        var consumer = register(async, stream);
        var writing = CompletableFuture.runAsync(() -> {
            for (int number = 0; number < count; number++) {
                var data = text(Integer.toString(number));
                async.putRecord(b -> b.streamName(stream).partitionKey("k").data(data)).join();
            }
        });
        var position = new AtomicReference<>(StartingPosition.builder().type(ShardIteratorType.TRIM_HORIZON).build());
        var seen = new AtomicInteger();
        var finished = new CompletableFuture<Void>();
        while (!finished.isDone() && !writing.isCompletedExceptionally()) {
            var subscription = subscribe(async, consumer, SHARD, position.get(), event -> {
                event.records().forEach(record -> System.out.println(record.data().asUtf8String()));
                position.set(StartingPosition.builder().type(ShardIteratorType.AFTER_SEQUENCE_NUMBER)
                        .sequenceNumber(event.continuationSequenceNumber()).build());
                if (seen.addAndGet(event.records().size()) >= count || writing.isCompletedExceptionally()) {
                    finished.complete(null);
                }
            });
            try {
                CompletableFuture.anyOf(finished, subscription).join();
            } catch (CompletionException error) {
                if (error.getCause() instanceof ResourceNotFoundException) {
                    throw error;
                }
                System.err.println("subscribing again after " + error.getCause());
                Thread.sleep(200);
            }
        }
        writing.join();
    }

    static String register(KinesisAsyncClient async, String stream) {
        var arn = async.describeStreamSummary(b -> b.streamName(stream)).join().streamDescriptionSummary().streamARN();
        return async.registerStreamConsumer(b -> b.streamARN(arn).consumerName("java")).join().consumer().consumerARN();
    }

    static CompletableFuture<Void> subscribe(KinesisAsyncClient async, String consumer, String shard,
            StartingPosition position, Consumer<SubscribeToShardEvent> onEvent) {
        var visitor = SubscribeToShardResponseHandler.Visitor.builder().onSubscribeToShardEvent(onEvent).build();
        return async.subscribeToShard(b -> b.consumerARN(consumer).shardId(shard).startingPosition(position),
                SubscribeToShardResponseHandler.builder().subscriber(visitor).build());
    }

    static PutRecordsRequestEntry entry(String key, SdkBytes data) {
        return PutRecordsRequestEntry.builder().partitionKey(key).data(data).build();
    }

    static SdkBytes text(String text) {
        return SdkBytes.fromUtf8String(text);
    }

    static List<List<Object>> described(List<Record> records) {
        return records.stream().map(record -> List.<Object>of(quoted(record.sequenceNumber()),
                record.approximateArrivalTimestamp().toEpochMilli(), record.partitionKey().length(),
                record.data().asByteBuffer().remaining())).toList();
    }

    static String failure(CompletableFuture<?> call) {
        return call.handle((result, error) -> error == null ? null : quoted(error.getCause().getClass().getSimpleName()))
                .join();
    }

    static String quoted(String text) {
        return '"' + text + '"';
    }

    static void report(String name, Object json) {
        System.out.println("[" + quoted(name) + ", " + json + "]");
    }
}
