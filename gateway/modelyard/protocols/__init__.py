"""Wire formats to and from the neutral types, with a module or folder for each. They do no I/O."""
