terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "endpoint" { type = string }
variable "changed" { default = false }

provider "aws" {
  region                  = "eu-west-1"
  skip_metadata_api_check = true
  endpoints {
    firehose = var.endpoint
    iam      = var.endpoint
    lambda   = var.endpoint
    sts      = var.endpoint
  }
}

locals {
  role   = "arn:aws:iam::000000000000:role/delivery"
  stream = "arn:aws:kinesis:eu-west-1:000000000000:stream/orders"
}

resource "aws_kinesis_firehose_delivery_stream" "lake" {
  name        = "lake"
  destination = "extended_s3"
  tags        = { team = var.changed ? "b" : "a" }

  kinesis_source_configuration {
    kinesis_stream_arn = local.stream
    role_arn           = local.role
  }

  extended_s3_configuration {
    role_arn            = local.role
    bucket_arn          = "arn:aws:s3:::lake"
    buffering_size      = 64
    prefix              = "${var.changed ? "new" : "old"}/shop=!{partitionKeyFromQuery:shop}/"
    error_output_prefix = "errors/!{firehose:error-output-type}/"

    dynamic_partitioning_configuration { enabled = true }

    processing_configuration {
      enabled = true
      processors {
        type = "MetadataExtraction"
        parameters {
          parameter_name  = "JsonParsingEngine"
          parameter_value = "JQ-1.6"
        }
        parameters {
          parameter_name  = "MetadataExtractionQuery"
          parameter_value = "{shop: .shop}"
        }
      }
    }

    data_format_conversion_configuration {
      input_format_configuration {
        deserializer {
          open_x_json_ser_de {}
        }
      }
      output_format_configuration {
        serializer {
          parquet_ser_de {}
        }
      }
      schema_configuration {
        role_arn      = local.role
        database_name = "lake"
        table_name    = "struct<shop:string,total:double>"
      }
    }
  }
}

resource "aws_kinesis_firehose_delivery_stream" "search" {
  name        = "search"
  destination = "opensearch"

  opensearch_configuration {
    role_arn           = local.role
    cluster_endpoint   = "https://127.0.0.1:9200"
    index_name         = "orders"
    buffering_interval = var.changed ? 60 : 300
    s3_configuration {
      role_arn   = local.role
      bucket_arn = "arn:aws:folder:::search"
    }
  }
}

resource "aws_kinesis_firehose_delivery_stream" "rows" {
  name        = "rows"
  destination = "redshift"

  redshift_configuration {
    role_arn        = local.role
    cluster_jdbcurl = "jdbc:postgresql://127.0.0.1:5432/shop"
    username        = "loader"
    password        = "a-password"
    data_table_name = var.changed ? "sales" : "orders"
    s3_configuration {
      role_arn   = local.role
      bucket_arn = "arn:aws:folder:::rows"
    }
  }
}

resource "aws_kinesis_firehose_delivery_stream" "posts" {
  name        = "posts"
  destination = "http_endpoint"

  server_side_encryption { enabled = !var.changed }

  http_endpoint_configuration {
    role_arn       = local.role
    url            = "https://127.0.0.1:8443/in"
    access_key     = "a-key"
    retry_duration = var.changed ? 60 : 300
    s3_configuration {
      role_arn   = local.role
      bucket_arn = "arn:aws:folder:::posts"
    }
  }
}

resource "aws_lambda_event_source_mapping" "billing" {
  event_source_arn  = local.stream
  function_name     = "bill"
  starting_position = "LATEST"
  batch_size        = var.changed ? 50 : 100
  tags              = { team = var.changed ? "b" : "a" }

  function_response_types = ["ReportBatchItemFailures"]
  destination_config {
    on_failure { destination_arn = "arn:aws:s3:::failures" }
  }
  dynamic "filter_criteria" {
    for_each = var.changed ? [] : [1]
    content {
      filter { pattern = jsonencode({ data = { state = ["paid"] } }) }
    }
  }
}
