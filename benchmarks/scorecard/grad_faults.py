def planted_faults(case): return ()
