#!/bin/sh
# Slurm's Epilog. A failure would drain the node, and a restarted daemon has no grant to remove.
'@bindir@/uetctl' job remove $((SLURM_JOB_ID % 0xFFFFFF)) || true
