"""From the LLVM code of one thread to a native `step` function.

llvmlite can parse and print LLVM code but not edit it, so the two rewrites here work on text.
"""
