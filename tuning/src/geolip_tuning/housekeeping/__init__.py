"""What a store holds: measured, removed, exported and imported."""
