"""What the decoder's child sends its parent. Neither of the two can import the other.

Each message is a flag, a length, and that many bytes. With the flag set, they are the file's
problem. Otherwise they are samples, and there are none at the end.
"""

import struct

HEADER = struct.Struct("!?I")
