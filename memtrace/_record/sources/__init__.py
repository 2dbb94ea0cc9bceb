"""An adapter for each library whose memory is recorded."""
