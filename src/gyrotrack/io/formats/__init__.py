"""One reader for each container or experiment."""
