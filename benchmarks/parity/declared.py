"""Differences that do not fail the run, each with its reason.

A pattern is a regex for the line that reports a difference:
"topic: program [options and code] path: what TorchRL gives | what Relive gives".
"""

# TorchRL is wrong or unsafe there, or Relive gives a key more.
INTENDED = {
    "an extra key, so that late priority updates skip overwritten records": (
        r"/(index|anchor)_generation: absent \|"
    ),
    "an extra key: a TensorDict buffer's reads have `index` whatever the writer": (
        r"(writer=RoundRobinWriter|max value).*/index: absent \|"
    ),
    "an extra key: padded slices have their mask even if none is short": (
        r"slices: layouts.*pad_output.*collector.*: absent \|"
    ),
    "TorchRL's cursor is the writer's, so it skips free slots or overwrites new records": (
        r"rb\.set_(storage|writer)\(.*\] /[123]: "
        r"|ReplayBuffer\(storage=rb\.storage\)\.extend.*\] /\d: "
    ),
    "TorchRL counts a negative index from the capacity, and so writes where no record is": (
        r"assignment \[storage=LazyTensorStorage.*index=(negative|tail).*\] after/0"
        r"|storage=Lazy(Tensor|Memmap).*contains\(-1\)\] : True \| False"
    ),
    "TorchRL silently drops an assignment to a key of a part-full storage": (
        r'storage=LazyTensorStorage, .*rb\["(x|n", "y|episode)"\] = .* \| (torch|\[)'
    ),
    "TorchRL takes a write past its records, then hides it or samples unwritten slots": (
        r"storage=Lazy(Tensor|Memmap)Storage, (rb\[6\] =|s\.set\([45], td).*\| raises .*index \d"
    ),
    "TorchRL leaves a former record's values under a key that a write lacks": r"lacks key 'more'",
    "TorchRL replaces lazily stacked records by ones that lack keys": (
        r'LazyStackStorage, rb\[:2\] = .*select\("x"\).*: absent \|'
    ),
    "a view of one record would change under the caller when the ring wraps": (
        r'storage=Lazy(Tensor|Memmap)Storage, rb\[1\]\["x"\]\.zero_\(\).*\] : torch.* \| torch'
    ),
    "TorchRL's emptied buffer owes samples for records that it no longer has": (
        r"rate limits: budget.*rb\.empty.*\] : \[.* \| \[|rb\.empty\(\); rb\.stats\(\)\] /sample"
    ),
    "TorchRL loses a record's type or text when it saves or compresses it": (
        r"(saving: |CompressedListStorage).*: (TensorDict\S* on None \| (Record|mapping|non-tensor)"
        r"|list of \d \| tuple|non-tensor .* \| list)"
        r"|ListStorage, kind=dict, route=torch.save\] restored/\d/n/z/\d: absent"
    ),
    "TorchRL's load_state_dict forgets the storage's device": (
        r"saving: .*(LazyTensorStorage.*|options \[)route=(state_dict|torch.save)"
        r".* on None \| .+ on cpu"
    ),
    "TorchRL gives a compressed record's nested entries another device than the record": (
        r"CompressedListStorage.*/n: TensorDict\S* on cpu \| TensorDict\S* on None"
    ),
    "TorchRL counts the rows of a given storage, and the records of a lazy one": (
        r"TensorStorage\(.*ndim=2.*\] /[01]: 3 \| 6"
    ),
    "TorchRL broadcasts end flags that have no trailing dimension into a square": (
        r"slices: .*: torch\.bool\[3, 3\].* \| torch\.bool\[3\]"
    ),
    "TorchRL's padding of lazily stacked records masks out the last real step": (
        r"LazyStackStorage, go\(SliceSampler.*pad_output.*/(truncated|mask): torch.* \| torch"
    ),
    "TorchRL's staleness sampler ignores the buffer's generator": (
        r"the draws go on \[sampler=staleness.*same draws: False \| True"
    ),
    "TorchRL says that it can sample, and then raises": (
        r"consumer_version = 9; rb\.can_sample\(1\)\] : True \| False"
    ),
    "TorchRL silently drops what a transform forgets to return": (
        r"lambda x: None, invert=True.*\| raises TypeError\(the transform"
    ),
    "TorchRL never starts a prioritized slice at an episode's last step, though its docs do": (
        r"spans \[name=PrioritizedSliceSampler.*True\)?\] slices/\[\[\d+\], .*: absent \|"
    ),
    "TorchRL's prefetch threads race for an epoch's batches": (
        r"iteration \[.*sampler=epochs, size=3, pre=2\] .* \| \[3, 3, 2\]$"
    ),
    "TorchRL fails on bad input by accident": (
        r"misuse.* raises (AttributeError\('\w+' object|TypeError\('NoneType').* \| raises"
    ),
}

# These count against the agreement.
KNOWN_GAPS = {
    "ensembles of parts lack much of a part's interface": (
        r"^surface: methods and keywords \[name=(Sampler|Storage|Writer)Ensemble\]"
    ),
    "there is no StoreStorage": r"name=StoreStorage",
    "LazyStackStorage holds copies, as TensorDicts": (
        r"storage=LazyStackStorage, kind=(dict|with None)"
        r"|storage=LazyStackStorage.*(rb\[:\]\[.x.\] =|zero_\(\)| is s\.get)"
    ),
    "a lazy stack of unlike agents does not fit a tensor storage": r"key 'agents' does not stack",
    "records that stack come stacked densely": r": LazyStackedTensorDict.* \| (Tensor|Record)",
    "a batch from a tensor storage has that storage's device": (
        r"(on None \| \S+( \d\])? on cpu|: None \| device\(type='cpu'\))$"
        r"|to_tensordict\(\)\] /2/|TensorStorage\(td\(1\)\)"
    ),
    "only dicts, tuples and lists are pytree nodes": r"'OrderedDict' \| 'dict'|got Node",
    "views of small fields are strided": r"raises RuntimeError\(view size is not compatible",
    "a Compose of TorchRL's is one transform of the chain": (
        r"T\.Compose.*(2 \| 1|\(True, True\) \| \(True, False\))$"
    ),
    "a trajectory is no tensorclass": r"lazy_stack\(\[t, u\]\)",
    "the files are in Relive's format": r"TensorDict\.load_memmap",
    "a state loads only into a storage of its size": r"the saved storage has max_size=10",
    "the cursor and the length are the storage's, and follow its records": (
        r"\._cursor\] : 3 \| 0|raises ValueError\(_(cursor|len) can"
        r"|storage=(List|LazyStack)Storage.*raises (NotStored|IndexError)"
    ),
    "bad input raises another class of error": r"misuse.* raises \w+\(.* \| raises \w+\(",
    "tuning hints are not kept as attributes": r"lacks: \[\] \| \['(cache_values|cleanup_memmap)",
    "a batch that is written back brings its extra key": r"rb\.extend\(rb\.sample\(\)\)",
    "None is a record like any other in a list": r"rb\.add\(None\)",
    "a view of a file is not locked": r"rb\[:\]\.is_locked",
    "collating keeps tuples": r"^datasets: .*: list of 1 \| tuple of 1",
    "a prioritized buffer takes no other sampler": r"sampler must be a PrioritizedSampler",
    "a writer gives an int for one record, and adds no key to its input": (
        r"^writers: .*(: torch\.int64\[\] \[1\] \| 1|; data\] /index: .* \| absent)"
    ),
    "an update's result has the shape of its generations": r"index=tensor\(\[\[0\], \[2\]\]\)",
    "an attribute has another value": (
        r"s\.end_key.*: \('next', 'done'\) \| None|s\.requires_shared_state\] : True \| False"
        r"|s\.default_priority\] /2|delayed_init=True\)\.stats\(\)\] /(capacity|utilization)"
        r"|(List|LazyStack)Storage, s\.(shape|contains\(-1\)|supports_conditional_update)"
        r"|.cursor=4. in repr"
    ),
    "tensor storages hold no text": r"raises \w+\(key '(text|query)' must be a tensor",
}
