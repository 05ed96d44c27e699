//! What a delivery stream does to each record on its way.

use bytes::Bytes;

use super::Function;
use super::section::Section;
use crate::limits::{MIB, check_range};
use crate::{Error, Result, quoted};

/// They run in the order of these fields, whatever their order in the document.
#[derive(Debug, Clone, Default)]
pub struct Processors {
    pub gunzip: bool,
    /// Keep only the messages of a CloudWatch Logs subscription's record.
    pub log_messages: bool,
    pub splitting: Option<Splitting>,
    pub transform: Option<Transform>,
    /// In jq's language. It gives an object of partition keys.
    pub query: Option<String>,
    /// Follows each record in an object.
    pub delimiter: Bytes,
}

#[derive(Debug, Clone)]
pub enum Splitting {
    Json,
    Delimited(Bytes),
}

#[derive(Debug, Clone)]
pub struct Transform {
    pub function: Function,
    pub retries: u32,
    pub request_bytes: usize,
}

impl Processors {
    pub(super) fn read(destination: &mut Section) -> Result<Self> {
        let (mut all, mut seen) = (Self::default(), Vec::new());
        let read_one = |processor: &mut Section| {
            let kind = processor.required_text("Type")?;
            if seen.contains(&kind) {
                return Err(processor.refuse("Type", "names a processor for the second time"));
            }
            processor.pairs(["Parameters", "ParameterName", "ParameterValue"], |it| all.add(&kind, it))?;
            seen.push(kind);
            Ok(())
        };
        destination.switched("ProcessingConfiguration", |processing| processing.list("Processors", read_one))?;
        if all.log_messages && !all.gunzip {
            return Err(Error::invalid("the CloudWatchLogProcessing processor needs the Decompression processor"));
        }
        Ok(all)
    }

    fn add(&mut self, kind: &str, parameters: &mut Section) -> Result<()> {
        match kind {
            "Decompression" => self.gunzip = parameters.choice("CompressionFormat", &[("GZIP", true)])?,
            "CloudWatchLogProcessing" => {
                let choices = [("true", true), ("True", true), ("false", false), ("False", false)];
                self.log_messages = parameters.choice("DataMessageExtraction", &choices)?;
            }
            "RecordDeAggregation" => {
                self.splitting =
                    Some(match parameters.choice("SubRecordType", &[("JSON", true), ("DELIMITED", false)])? {
                        true => Splitting::Json,
                        false => Splitting::Delimited(parameters.required("Delimiter", from_base64)?),
                    });
            }
            "Lambda" => {
                let number = |range| move |text: &str| check_range("it", text.parse().unwrap_or(f64::NAN), range);
                parameters.text("RoleArn")?;
                parameters.parsed("BufferIntervalInSeconds", number(0.0..=900.0))?;
                let mebibytes = parameters.parsed("BufferSizeInMBs", number(0.2..=3.0))?.unwrap_or(1.0);
                self.transform = Some(Transform {
                    function: parameters.required("LambdaArn", Function::parse)?,
                    retries: parameters.parsed("NumberOfRetries", number(0.0..=300.0))?.unwrap_or(3.0) as u32,
                    request_bytes: (mebibytes * MIB as f64) as usize,
                });
            }
            "MetadataExtraction" => {
                parameters.choice("JsonParsingEngine", &[("JQ-1.6", ())])?;
                self.query = Some(parameters.required_text("MetadataExtractionQuery")?);
            }
            "AppendDelimiterToRecord" => {
                // AWS's console sends a backslash and an `n`.
                let text = parameters.text("Delimiter")?.unwrap_or_else(|| "\n".into());
                check_range("the length of the delimiter", text.len(), 1..=16)?;
                self.delimiter = text.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t").into();
            }
            _ => return Err(Error::invalid(format!("{} is not a type of processor", quoted(kind)))),
        }
        Ok(())
    }
}

fn from_base64(text: &str) -> Result<Bytes> {
    let decoded = base64_simd::STANDARD.decode_to_vec(text).ok().filter(|bytes| !bytes.is_empty());
    decoded.map(Bytes::from).ok_or_else(|| Error::invalid("it must be base64, such as Cg== for a newline"))
}
