//! The guard and the commands on an apiserver that other accounts keep busy.
