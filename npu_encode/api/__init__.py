"""The public functions, a file each: they check arguments, call the layers below and return a result."""
