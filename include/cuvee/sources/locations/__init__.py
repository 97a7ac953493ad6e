"""Where a source's files may lie: on disk, on S3 or on the Hugging Face Hub."""
