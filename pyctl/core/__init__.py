"""What every client driver shares: encoding, decoding, routing and retry rules. No I/O."""
