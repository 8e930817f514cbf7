"""The typed records that cross processes and reach the disk. They hold no behaviour."""
