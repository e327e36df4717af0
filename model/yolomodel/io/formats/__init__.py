"""One decoder for each image format. Each reads only the header when it is constructed."""
