"""One public function for each command. The tools build on the rest of simkit, which knows none of them."""
