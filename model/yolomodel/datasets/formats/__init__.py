"""One module for each label format, with its reader and, if it has one, its writer."""
