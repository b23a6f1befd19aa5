"""What all relation heads share: pairs, features, contexts, fusion and decoding."""
