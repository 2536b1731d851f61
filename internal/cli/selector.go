package cli

import "github.com/spf13/cobra"

// addSelectorFlag gives cmd the flag -l. If it is repeated all must hold, since the last alone could prune more than was meant.
func addSelectorFlag(cmd *cobra.Command, selector *string, usage string) {
	cmd.Flags().FuncP("selector", "l", usage, func(terms string) error {
		if *selector != "" {
			terms = *selector + "," + terms
		}
		*selector = terms
		return nil
	})
}
