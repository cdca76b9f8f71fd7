"""One module for each kind of fault. Each reads a `Record` and gives findings."""
