"""Reading and writing images, video and files."""
