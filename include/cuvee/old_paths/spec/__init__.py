"""What has left `cuvee.spec`."""
