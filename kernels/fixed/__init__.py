"""Fixed versions of the gallery's faulty kernels, where the catalog and the awkward ones have none."""
