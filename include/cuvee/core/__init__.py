"""What every package needs: errors, hashing, units, shuffling and the masking of secrets."""
