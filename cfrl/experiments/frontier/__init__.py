"""The frontier: error against bits, for every algorithm and compressor at an equal number of samples."""
