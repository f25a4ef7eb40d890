from ctprep.store.reader import Store


def patient_groups(store: Store) -> dict[str, str]:
    """For each scan id, a name that it shares with the other scans of its patient."""
    return {scan.id: scan.patient for scan in store}
