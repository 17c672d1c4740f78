"""Small core captures, written with encoders that share nothing with cellsight's decoders."""
