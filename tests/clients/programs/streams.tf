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
    iam     = var.endpoint
    kinesis = var.endpoint
    sts     = var.endpoint
  }
}

resource "aws_kinesis_stream" "on_demand" {
  name                   = "on-demand"
  retention_period       = var.changed ? 48 : 24
  encryption_type        = "NONE"
  max_record_size_in_kib = var.changed ? 2048 : 1024
  stream_mode_details { stream_mode = "ON_DEMAND" }
}

resource "aws_kinesis_stream" "provisioned" {
  name                = "provisioned"
  shard_count         = var.changed ? 3 : 2
  shard_level_metrics = var.changed ? ["IncomingBytes"] : []
  tags                = var.changed ? { team = "b" } : { team = "a", cost = "1" }
}

resource "aws_kinesis_stream_consumer" "reader" {
  name       = "reader"
  stream_arn = aws_kinesis_stream.provisioned.arn
  tags       = { team = var.changed ? "b" : "a" }
}
