import java.nio.charset.StandardCharsets;
import software.amazon.awssdk.services.cloudwatch.CloudWatchAsyncClient;
import software.amazon.awssdk.services.dynamodb.DynamoDbAsyncClient;
import software.amazon.awssdk.services.kinesis.KinesisAsyncClient;
import software.amazon.kinesis.common.ConfigsBuilder;
import software.amazon.kinesis.common.InitialPositionInStream;
import software.amazon.kinesis.common.InitialPositionInStreamExtended;
import software.amazon.kinesis.common.KinesisClientUtil;
import software.amazon.kinesis.coordinator.Scheduler;
import software.amazon.kinesis.exceptions.InvalidStateException;
import software.amazon.kinesis.exceptions.KinesisClientLibRetryableException;
import software.amazon.kinesis.exceptions.ShutdownException;
import software.amazon.kinesis.lifecycle.events.*;
import software.amazon.kinesis.processor.RecordProcessorCheckpointer;
import software.amazon.kinesis.processor.ShardRecordProcessor;
import software.amazon.kinesis.processor.SingleStreamTracker;
import software.amazon.kinesis.retrieval.polling.PollingConfig;

/**
 * A KCL worker that prints each record's data on a line, and stops when its standard input closes.
 * Arguments: STREAM APPLICATION WORKER (defaults | polling). Every endpoint comes from AWS_ENDPOINT_URL.
 */
public class KclWorker implements ShardRecordProcessor {
    public static void main(String[] arguments) throws Exception {
        var kinesis = KinesisClientUtil.createKinesisAsyncClient(KinesisAsyncClient.builder());
        var oldest = InitialPositionInStreamExtended.newInitialPosition(InitialPositionInStream.TRIM_HORIZON);
        var configs = new ConfigsBuilder(new SingleStreamTracker(arguments[0], oldest), arguments[1], kinesis,
                DynamoDbAsyncClient.create(), CloudWatchAsyncClient.create(), arguments[2], KclWorker::new);
        var leases = configs.leaseManagementConfig();
        // Or the KCL asks the instance metadata address about its machine.
        leases.workerUtilizationAwareAssignmentConfig().disableWorkerMetrics(true);
        var retrieval = configs.retrievalConfig();
        if (arguments[3].equals("polling")) {
            retrieval.retrievalSpecificConfig(new PollingConfig(arguments[0], kinesis));
            leases.failoverTimeMillis(4000).shardSyncIntervalMillis(1000);
        }
        var scheduler = new Scheduler(configs.checkpointConfig(), configs.coordinatorConfig(), leases,
                configs.lifecycleConfig(), configs.metricsConfig(), configs.processorConfig(), retrieval);
        new Thread(scheduler).start();
        System.in.readAllBytes();
        System.exit(scheduler.startGracefulShutdown().get() ? 0 : 1);
    }

    public void initialize(InitializationInput input) {}

    public void processRecords(ProcessRecordsInput input) {
        input.records().forEach(record -> System.out.println(StandardCharsets.UTF_8.decode(record.data())));
        checkpoint(input.checkpointer());
    }

    public void leaseLost(LeaseLostInput input) {}

    public void shardEnded(ShardEndedInput input) {
        checkpoint(input.checkpointer());
    }

    public void shutdownRequested(ShutdownRequestedInput input) {
        checkpoint(input.checkpointer());
    }

    private static void checkpoint(RecordProcessorCheckpointer checkpointer) {
        try {
            checkpointer.checkpoint();
        } catch (ShutdownException | InvalidStateException | KinesisClientLibRetryableException error) {
            System.err.println("a checkpoint failed: " + error);
        }
    }
}
