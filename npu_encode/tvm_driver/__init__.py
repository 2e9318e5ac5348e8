"""TVM looks here too for the modules of `tvm.driver`, so that `tvm.driver.tvmc` is found under its old name."""
