"""From a Python kernel to the LLVM code of one thread, with the GPU's types and refusals."""
