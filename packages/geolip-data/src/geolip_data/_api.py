"""The package's public names. Importing them imports torch."""

from geolip_data.core.dataset import Batch, Dataset, Split
from geolip_data.core.errors import DataError
from geolip_data.images.builtin import NAMES as BUILT_IN
from geolip_data.images.decode import read_images
from geolip_data.images.loading import load_images
from geolip_data.images.transforms import augment, normalize
from geolip_data.sequences.loading import load_sequences
from geolip_data.text.corpus import load_corpus
from geolip_data.text.loading import load_text
