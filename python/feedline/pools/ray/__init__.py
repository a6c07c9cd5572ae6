"""Workers on the nodes of a Ray cluster.

     training process                      |  a node
    pool -> seat -> actor ---- tasks ------+--> greeter -> foreman -> shift -> worker process
     ^        |     (roster)  <- replies --+--  `------- one Ray actor -------'
    cargo ---------- the pickled job ------+--> depot (once a node)

An actor runs no sample itself. It imports the dataset's modules once, and forks an ordinary worker
process for each epoch. So nothing that an epoch leaves in a worker reaches the next, and a worker
that crashes or hangs is examined from outside by the same code as a local one.

A seat is one worker as the pool sees it, and a shift is the same worker as its actor sees it. The
roster has all the actors of this process, and a tenant is what one loader keeps between epochs.

Ray is imported only when a loader asks for it.
"""
