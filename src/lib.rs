//! A lock-free concurrent cache that ends cache stampedes.
