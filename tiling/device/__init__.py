"""Where kernels run: on a GPU if one works, otherwise on the emulator."""
