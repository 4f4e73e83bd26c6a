"""What every layer needs: errors, argument checks, compilation and random numbers."""
