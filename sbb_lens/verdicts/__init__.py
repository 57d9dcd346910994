"""From gaps to findings, verdicts and sensitivity. A study supplies its margins, validity checks and deciding gap."""
