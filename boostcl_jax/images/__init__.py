"""From a file to pixels on a device: decoding, views and loading."""
