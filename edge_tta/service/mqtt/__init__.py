"""`run --mqtt`: answers, events and availability on a broker."""
