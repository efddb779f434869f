#error "A fork's copy of this header has been taken for Doppio's."
