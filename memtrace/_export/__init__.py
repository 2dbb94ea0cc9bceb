"""Writers of the event stream: Kokkos files, CSV, Perfetto and dot."""
