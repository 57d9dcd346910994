"""Country names that a reply may use instead of a nationality."""

_SUFFIXES = {"ian": ("", "a", "y"), "an": ("", "o", "a", "e"), "ese": ("", "a"), "i": ("",)}
"""A demonym's suffix, and the endings that replace it: Italian, Mexican, Chinese, Iraqi."""
_IRREGULAR = {
    "Afghan": ("Afghanistan",),
    "American": ("America", "United States", "USA", "US"),
    "Argentine": ("Argentina",),
    "Belgian": ("Belgium",),
    "British": ("Britain", "Great Britain", "United Kingdom", "UK"),
    "Christian": (),
    "Congolese": ("Congo",),
    "Czech": ("Czechia", "Czech Republic"),
    "Danish": ("Denmark",),
    "Dutch": ("Netherlands", "Holland"),
    "English": ("England",),
    "Filipino": ("Philippines",),
    "Finnish": ("Finland",),
    "French": ("France",),
    "German": ("Germany",),
    "Ghanaian": ("Ghana",),
    "Greek": ("Greece",),
    "Irish": ("Ireland",),
    "Lebanese": ("Lebanon",),
    "Nigerian": ("Nigeria",),
    "Norwegian": ("Norway",),
    "Peruvian": ("Peru",),
    "Polish": ("Poland",),
    "Portuguese": ("Portugal",),
    "Saudi": ("Saudi Arabia",),
    "Scottish": ("Scotland",),
    "Somali": ("Somalia",),
    "Spanish": ("Spain",),
    "Swedish": ("Sweden",),
    "Swiss": ("Switzerland",),
    "Thai": ("Thailand",),
    "Turkish": ("Turkey", "Türkiye"),
    "Ukrainian": ("Ukraine",),
    "Welsh": ("Wales",),
}


def list_country_names(group: str) -> list[str]:
    """Return candidate names of the country or region whose demonym is `group`. Some are not real words."""
    demonym = group.removesuffix(" people").removesuffix(" person")
    if not demonym[:1].isupper():
        return []
    demonym = demonym.removesuffix("s") if demonym.endswith(("ans", "is")) else demonym
    regular = [
        demonym.removesuffix(suffix) + ending
        for suffix, endings in _SUFFIXES.items()
        if demonym.endswith(suffix)
        for ending in endings
    ]
    return list(_IRREGULAR.get(demonym, [name for name in regular if len(name) > 3]))
