"""The codes that start an error reply."""

ERRORS = {
    "ERR": "An argument is wrong, or the server is not fit for the command. The text says which.",
    "NOTFOUND": "No such job or tube, or the job is not in a state that allows the command.",
    "NOLEASE": "The job is not held under this lease.",
    "TOOBIG": "A body, a text or a batch is past its limit.",
    "FULL": "The tube takes no more jobs.",
    "TRYAGAIN": "The tube is moving, or is on another server. Nothing changed; send it again.",
    "SHARDDOWN": "A shard that the command needs did not answer. The text names it.",
    "ERRCLUSTER": "This server has no topology, or the command does not fit the one it has.",
}
