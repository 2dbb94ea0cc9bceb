"""What the plot and the page draw. It takes further passes, so no other output asks for it."""
