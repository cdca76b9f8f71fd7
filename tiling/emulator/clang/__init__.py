"""The front end for CUDA C: Clang compiles it, and its LLVM code gets the emulator's checks."""
