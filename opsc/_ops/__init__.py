"""The operators, in a package for each family. A module registers its own as it is imported."""
