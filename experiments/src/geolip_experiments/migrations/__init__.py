"""All that is kept for what earlier releases stored. Each piece is chosen by a format number.

| What | Format 1 | Format 2 | Format 3 |
|---|---|---|---|
| Configs | Every task's keys | The task's own | |
| Weights | A network for each task | One network, and the rows' ids | |
| Checkpoints | Between passes | Within a pass | One network |
| `data.reader` | Release 0.1's rules | Splits by position | Splits by identity |
"""
