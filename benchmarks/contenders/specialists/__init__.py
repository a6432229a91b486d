"""Peers for one kind of problem each: roots, jumps and delays."""
