"""Opens traces and Kokkos files, and works out what they say. Needs neither CuPy nor a GPU."""
