"""The operators, by family. Each module holds a description beside its public functions."""
