"""Run kernels over sizes, grids, blocks and tiles, and say which configuration is fastest."""
