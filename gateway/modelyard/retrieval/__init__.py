"""What embedding adds to a plain call, for every way in. Reranking adds nothing."""
