"""What is known of molecules: elements, bonds, charges, residue kinds, selections and wholeness.

Each fact comes from the best evidence: the force field, then the file's own fields, then geometry,
and names last.
"""
