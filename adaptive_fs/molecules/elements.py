"""The periodic table. An atomic number of 0 stands for a virtual site or a bead."""

from collections import Counter

import numpy as np

_PERIODIC_TABLE = """X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu
Zn Ga Ge As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu
Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu"""
SYMBOLS = _PERIODIC_TABLE.split()
"""Indexed by atomic number."""
_NUMBERS = {symbol.upper(): number for number, symbol in enumerate(SYMBOLS)} | {"D": 1}

_RADII = {1: 0.031, 5: 0.084, 6: 0.076, 7: 0.071, 8: 0.066, 9: 0.057, 14: 0.111, 15: 0.107}
_RADII |= {16: 0.105, 17: 0.102, 33: 0.119, 34: 0.120, 35: 0.120, 53: 0.139}
RADII = np.array([_RADII.get(number, 0.14) for number in range(119)])
"""Covalent radii in nm, by atomic number. One size serves for metals."""
COVALENT = np.isin(np.arange(119), list(_RADII))
"""By atomic number, whether an element keeps its bonds. Metals come and go from their ligands."""
BOND_SLACK = 1.25
"""Atoms are bonded within this multiple of the sum of their radii. Two bonds span 1.4 or more."""
HALOGENS = (9, 17, 35, 53)
ALKALI_METALS = (3, 11, 19, 37, 55)
NOBLE_GASES = (2, 10, 18, 36, 54, 86)
METALS = ~COVALENT & ~np.isin(np.arange(119), (0, *NOBLE_GASES))
"""By atomic number, whether an element is a metal."""


def atomic_number(symbol: str) -> int:
    """Return the number of an element's symbol, in any letter case; 0 if it is none. D is 1."""
    return _NUMBERS.get(symbol.strip().upper(), 0)


def formula(atomic_numbers: np.ndarray) -> str:
    """Return the formula of (atoms,) atomic numbers: C, H and then the rest by name."""
    counts = Counter(SYMBOLS[number] for number in atomic_numbers)
    order = sorted(counts, key=lambda symbol: (symbol != "C", symbol != "H", symbol))
    return "".join(f"{symbol}{counts[symbol] if counts[symbol] > 1 else ''}" for symbol in order)
